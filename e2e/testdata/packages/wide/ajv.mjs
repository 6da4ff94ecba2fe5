import Ajv from "ajv";

export default async function run() {
  const check = new Ajv().compile({ type: "array", uniqueItems: true });
  return [check([{}, {}]), check.errors];
}
