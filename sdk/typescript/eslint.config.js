import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "gen", "src/client/gen"] },
  { files: ["**/*.js"], extends: [tseslint.configs.strict], rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["**/*.ts", "**/*.tsx"],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      // A rest parameter would show in the types, which must refuse more arguments and yet fit Array's map().
      "prefer-rest-params": "off",
      // An async function with no await is how a bad argument becomes a rejection.
      "@typescript-eslint/require-await": "off",
    },
  },
);
