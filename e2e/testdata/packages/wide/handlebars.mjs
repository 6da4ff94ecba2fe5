import Handlebars from "handlebars";

export default async function run() {
  return Handlebars.compile("{{#each ports}}<{{this}}>{{/each}}")({ ports: ["a&b", "c"] });
}
