import axios from "axios";

export default async function run({ url }) {
  return (await axios.post(url, { port: "Brest" })).data;
}
