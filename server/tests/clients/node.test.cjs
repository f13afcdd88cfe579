// Google's Node client, run against the server that DATASTORE_EMULATOR_HOST names.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Datastore, PropertyFilter, or } = require("@google-cloud/datastore");
const { PassThroughClient } = require("google-auth-library");

// A PassThroughClient is anonymous, so the client looks for no credentials.
const open = (namespace) =>
  new Datastore({ projectId: "app", namespace, authClient: new PassThroughClient() });

async function addParcels(db, count) {
  const parcel = (_, n) => ({ key: db.key(["Parcel", n + 1]), data: { grams: n, lane: n % 3 } });
  await db.save(Array.from({ length: count }, parcel));
}

test("an entity gets an id, and comes back whole", async () => {
  const db = open("values");
  const key = db.key("Parcel");
  const data = {
    sent: new Date(1_000_000),
    label: "long ".repeat(1000),
    scan: Buffer.from([0, 255]),
    size: { sides: [1, 2.5, null] },
    empty: [],
  };
  await db.insert({ key, data, excludeFromIndexes: ["label"] });
  const [found] = await db.get(key);
  assert.deepEqual(Object.fromEntries(Object.entries(found)), data);
  await assert.rejects(db.insert({ key, data: {} }), { code: 6 });
  await db.delete(key);
  await assert.rejects(db.update({ key, data: {} }), { code: 5 });
});

test("queries filter, page, stream and aggregate", async () => {
  const db = open("queries");
  await addParcels(db, 700);
  const lanes = or([new PropertyFilter("lane", "=", 0), new PropertyFilter("lane", "=", 1)]);
  const heaviest = () => db.createQuery("Parcel").filter(lanes).order("grams", { descending: true }).limit(2);
  const [first, { endCursor, moreResults }] = await heaviest().run();
  const [second] = await heaviest().start(endCursor).run();
  assert.deepEqual([...first, ...second].map((parcel) => parcel.grams), [699, 697, 696, 694]);
  assert.equal(moreResults, Datastore.MORE_RESULTS_AFTER_LIMIT);

  const [all] = await db.createQuery("Parcel").select("__key__").offset(50).run();
  assert.equal(all.length, 650);
  const totals = db.createAggregationQuery(db.createQuery("Parcel")).count("parcels").sum("grams", "grams");
  assert.deepEqual((await totals.run())[0], [{ parcels: 700, grams: 244650 }]);
});

test("a transaction commits, unless what it read has changed", async () => {
  const db = open("transactions");
  await addParcels(db, 1);
  const key = db.key(["Parcel", 1]);
  const racers = [db.transaction(), db.transaction()];
  for (const [number, transaction] of racers.entries()) {
    const [parcel] = await transaction.get(key);
    transaction.save({ key, data: { grams: parcel.grams + number + 1 } });
  }
  await racers[0].commit();
  await assert.rejects(racers[1].commit(), { code: 10 });
  assert.equal((await db.get(key))[0].grams, 1);
});
