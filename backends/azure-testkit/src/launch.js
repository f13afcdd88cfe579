// Runs the script named by the first argument, and prints the port that it listens on.
const net = require("node:net");

// Standard input closes when the parent ends, however it ends.
process.stdin.on("close", () => process.exit()).resume();

// Azurite reports the port that it was asked for, which is 0.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (...options) {
  this.once("listening", () => process.stdout.write(`${this.address().port}\n`));
  return listen.apply(this, options);
};
console.log = () => {};

require(process.argv[1]);
