import { Octokit } from "@octokit/rest";
import { program } from "./cases.js";

export default program(({ url }) => {
  const octokit = new Octokit({ baseUrl: url, auth: "not-a-real-token" });
  const repository = { owner: "acme", repo: "site" };
  return {
    async create() {
      const { status, data } = await octokit.rest.issues.create({ ...repository, title: "Broken" });
      return `${status} ${data.title}`;
    },
    pages: async () => (await octokit.paginate(octokit.rest.issues.listForRepo, repository)).map((issue) => issue.title).join(),
    redirect: async () => (await octokit.request("GET /redirect/301/moved")).data,
    status: () => octokit.request("GET /status/404/missing").catch((error) => `${error.name} ${error.status}`),
  };
});
