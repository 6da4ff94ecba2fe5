import sharp from "sharp";

export default async function run() {
  const png = await sharp({ create: { width: 64, height: 32, channels: 3, background: "teal" } }).png().toBuffer();
  const { data, info } = await sharp(png).resize(4).raw().toBuffer({ resolveWithObject: true });
  return [info.width, info.height, data.toString("hex")];
}
