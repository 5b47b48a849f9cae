#!/usr/bin/env node
// Gives npm's solc the command line that Ape and Foundry expect of the native binary.
const fs = require("fs"), path = require("path"), solc = require("solc");
const args = process.argv.slice(2);
if (args.includes("--version")) {
  console.log(`solc, the solidity compiler commandline interface\nVersion: ${solc.version()}`);
} else {
  const base = args.includes("--base-path") ? args[args.indexOf("--base-path") + 1] : ".";
  const read = (file) => {
    try { return { contents: fs.readFileSync(path.resolve(base, file), "utf8") }; }
    catch (error) { return { error: error.message }; }
  };
  process.stdout.write(solc.compile(fs.readFileSync(0, "utf8"), { import: read }));
}
