// BullMQ's stand-in for main.py, probe.py and an adapter: the same plan in, the same files out.
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const WARM_UP = -1;
const BULK = 1000;
const plan = JSON.parse(process.argv[2]);
const url = new URL(plan.url);
const connection = { host: url.hostname, port: Number(url.port) };
const inFolder = (name) => `${plan.folder}/${name}`;
const now = () => (performance.timeOrigin + performance.now()) / 1000;
const range = (from, to) => Array.from({ length: to - from }, (_, n) => from + n);

function work() {
  const starts = {};
  const raises = {};
  let seen = 0;
  let cpuAtFirst;
  const run = async ({ name, data: [number] }) => {
    const time = now();
    if (number === WARM_UP) return fs.writeFileSync(inFolder("ready"), "");
    if (name === "hold") {
      fs.appendFileSync(inFolder("holds"), `${time} ${process.pid}\n`);
      return new Promise(() => {});
    }
    if (name === "flaky" && !(number in raises)) {
      raises[number] = time;
      throw new Error("first attempt");
    }
    if (number in starts) return;
    cpuAtFirst ??= process.cpuUsage();
    starts[number] = time;
    if (++seen === plan.count) {
      const { user, system } = process.cpuUsage(cpuAtFirst);
      const cpu = (user + system) / 1e6;
      fs.writeFileSync(inFolder("partial"), JSON.stringify({ starts, raises, cpu }));
      fs.renameSync(inFolder("partial"), inFolder("samples.json"));
    }
    if (name === "io") await sleep(5 + ((number * 17) % 31));
  };
  new Worker("q", run, { connection, concurrency: plan.settings.concurrency });
}

function job(name, number, due) {
  const opts = { removeOnComplete: true, attempts: 2 };
  if (due) {
    opts.timestamp = Date.now();
    opts.delay = Math.round(due * 1000) - opts.timestamp;
  }
  return { name, data: [number, "user-12345"], opts };
}

const add = (queue, { name, data, opts }) => queue.add(name, data, opts);

async function measureRate(queue) {
  await add(queue, job(plan.kind, WARM_UP));
  const began = now();
  let count = 0;
  while (now() - began < plan.seconds) {
    if (plan.mode === "serial") await add(queue, job(plan.kind, count++));
    else await queue.addBulk(range(count, (count += BULK)).map((n) => job(plan.kind, n)));
  }
  return { rate: count / (now() - began) };
}

async function sendPaced(queue) {
  const began = now();
  const times = [];
  for (const number of range(0, plan.count)) {
    await sleep(Math.max(0, (began + number / plan.rate - now()) * 1000));
    times.push(now());
    await add(queue, job(plan.task ?? plan.kind, number));
  }
  return { times };
}

async function load(queue) {
  const began = now();
  const due = (n) => Math.round((began + plan.lead + (plan.spread * n) / plan.count) * 1000) / 1000;
  const times = range(0, plan.count).map((n) => (plan.lead ? due(n) : null));
  for (let at = 0; at < plan.count; at += BULK) {
    const numbers = range(at, Math.min(plan.count, at + BULK));
    await queue.addBulk(numbers.map((n) => job(plan.task ?? plan.kind, n, times[n])));
  }
  return { times, elapsed: now() - began };
}

async function produce() {
  const queue = new Queue("q", { connection });
  if (plan.warm) {
    await add(queue, job(plan.kind, WARM_UP));
    while (!fs.existsSync(inFolder("ready"))) await sleep(10);
    await sleep(200);
  }
  const modes = { serial: measureRate, bulk: measureRate, paced: sendPaced, load };
  fs.writeFileSync(inFolder("produced.json"), JSON.stringify(await modes[plan.mode](queue)));
  process.exit();
}

if (plan.mode === "work") work();
else produce();
