import shared from "../../../../../sdk/typescript/eslint.config.js";

// Go calls each file's function, so nothing here does.
export default [...shared, { files: ["*.ts"], languageOptions: { sourceType: "script" }, rules: { "@typescript-eslint/no-unused-vars": ["error", { vars: "local" }] } }];
