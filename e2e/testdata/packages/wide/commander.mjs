import { Command } from "commander";

export default async function run() {
  return new Command().option("-p, --port <name>").parse(["-p", "Brest"], { from: "user" }).opts();
}
