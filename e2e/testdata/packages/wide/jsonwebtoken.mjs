import jwt from "jsonwebtoken";

export default async function run() {
  const token = jwt.sign({ port: "Brest" }, "dummy", { noTimestamp: true });
  return [token, jwt.verify(token, "dummy")];
}
