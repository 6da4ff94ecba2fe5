import bcrypt from "bcrypt";

export default async function run() {
  return bcrypt.hash("tide", "$2b$04$abcdefghijklmnopqrstuu");
}
