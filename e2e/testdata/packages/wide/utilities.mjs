import chalk from "chalk";
import { formatISODuration } from "date-fns";
import dayjs from "dayjs";
import { load } from "js-yaml";
import _ from "lodash";
import { marked } from "marked";
import semver from "semver";
import { v5 } from "uuid";
import { z } from "zod";

export default async function run() {
  return [
    typeof chalk.red("a"), formatISODuration({ days: 2 }), dayjs("2020-01-31").add(1, "month").format("MM-DD"), load("a: [1]"), _.chunk([1, 2, 3], 2),
    marked.parse("*a*"), semver.inc("1.2.3", "minor"), v5("tide", v5.DNS), z.string().safeParse(1).error.issues,
  ];
}
