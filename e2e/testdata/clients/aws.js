import { DeleteTableCommand, DescribeTableCommand, DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { GetObjectCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { createHash, randomBytes } from "node:crypto";
import { program } from "./cases.js";

// With these and the settings below, the SDK has nothing to look up anywhere.
process.env.AWS_EC2_METADATA_DISABLED = "true";
const settings = { region: "us-east-1", defaultsMode: "standard", credentials: { accessKeyId: "dummy", secretAccessKey: "dummy" } };

export default program(({ url }) => {
  const s3At = (path) => new S3Client({ ...settings, endpoint: url + path, forcePathStyle: true });
  const s3 = s3At("/s3");
  const dynamo = new DynamoDBClient({ ...settings, endpoint: `${url}/dynamo` });
  const put = (client, Key, Body) => client.send(new PutObjectCommand({ Bucket: "files", Key, Body }));
  const get = async (Key) => (await s3.send(new GetObjectCommand({ Bucket: "files", Key }))).Body;
  const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
  return {
    async "put and get"() {
      const { ETag } = await put(s3, "small", "hello");
      return `${ETag} ${await (await get("small")).transformToString()}`;
    },
    // From 2 MB the SDK waits for "100 Continue" before it sends the body.
    async "large put and get"() {
      const bytes = Buffer.alloc(3_000_000, randomBytes(1001));
      const { ETag } = await put(s3, "large", bytes);
      return `${ETag} ${digest(await (await get("large")).transformToByteArray()) === digest(bytes)}`;
    },
    error: () => get("missing").catch((error) => `${error.name} ${error.$metadata.httpStatusCode}`),
    retry: async () => `${(await put(s3At("/flaky/s3"), "retried", "hello")).$metadata.attempts} attempts`,
    // Only X-Amz-Target tells these two requests apart.
    async targets() {
      const table = { TableName: "orders" };
      const [described, deleted] = await Promise.all([dynamo.send(new DescribeTableCommand(table)), dynamo.send(new DeleteTableCommand(table))]);
      return `${described.Table.TableId} ${deleted.TableDescription.TableId}`;
    },
  };
});
