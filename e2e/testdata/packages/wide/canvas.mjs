import { createCanvas } from "@napi-rs/canvas";

export default async function run() {
  const context = createCanvas(4, 4).getContext("2d");
  context.fillStyle = "teal";
  context.fillRect(0, 0, 2, 2);
  return [...context.getImageData(1, 1, 2, 1).data];
}
