import { createElement, useState } from "react";
import { renderToString } from "react-dom/server";

export default async function run() {
  return renderToString(createElement(() => createElement("b", null, useState("tide")[0])));
}
