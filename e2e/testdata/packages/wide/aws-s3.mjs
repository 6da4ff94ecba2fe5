import { GetObjectCommand, S3Client } from "@aws-sdk/client-s3";

export default async function run({ url }) {
  const credentials = { accessKeyId: "dummy", secretAccessKey: "dummy" };
  const s3 = new S3Client({ endpoint: url, region: "us-east-1", defaultsMode: "standard", forcePathStyle: true, credentials });
  return (await s3.send(new GetObjectCommand({ Bucket: "tides", Key: "brest" }))).Body.transformToString();
}
