//! Real processes make transfers and sign-ups, while they and the server are killed and a proxy
//! cuts their connections. Meanwhile an index is built and dropped, and they share a subscription
//! to the accounts. The server syncs its commits.
//!
//! A worker is this test program run again. It prints what it was told of each write.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use kinstore::manifest::{Column, Direction, IndexDefinition};
use kinstore_postgres_testkit::Fault;

use crate::*;

/// A worker's number and its store's URL.
const WORKER: &str = "KINSTORE_TEST_WORKER";
const TEST: &str = "chaos::nothing_acknowledged_is_lost";
const ACCOUNTS: i64 = 12;
const EMAILS: u32 = 400;
const WORKERS: usize = 4;
const ROUNDS: usize = 16;

#[derive(Model)]
struct Account {
    balance: i64,
    writes: i64,
}

/// How many changes of one account have been handled, and how many of them came out of turn.
#[derive(Model, Default)]
struct Audit {
    changes: i64,
    out_of_turn: i64,
}

/// Each write stores one of these, under a name that no other write has.
#[derive(Model, Clone)]
struct Transfer {
    from: i64,
    to: i64,
}

#[derive(Model)]
struct User {
    #[model(unique)]
    email: String,
}

#[derive(Model)]
struct Visit;

fn manifest() -> Manifest {
    Manifest::from_yaml("")
        .model::<Account>()
        .model::<Transfer>()
        .model::<User>()
        .model::<Visit>()
        .model::<Audit>()
}

async fn transfer(tx: &Transaction, name: &str, transfer: &Transfer) -> Result<()> {
    for (id, amount) in [(transfer.from, -1), (transfer.to, 1)] {
        let pay = |account: &mut Account| {
            account.balance += amount;
            account.writes += 1;
        };
        tx.modify(&Account::key(id), pay).await?;
    }
    tx.insert_at(&Transfer::key(name), transfer.clone()).await.map(drop)
}

async fn work(db: &Datastore, worker: u64, task: u64) {
    let mut random = fastrand::Rng::with_seed(worker * 10 + task);
    for number in 0.. {
        let name = format!("{worker}-{task}-{number}");
        let outcome = match task {
            0 => {
                let user = User { email: format!("{}@example.com", random.u32(..EMAILS)) };
                db.insert_at(&User::key(&name), user).await.map(drop)
            }
            1 => db.insert_at(&Visit::key(&name), Visit).await.map(drop),
            _ => {
                let wanted =
                    Transfer { from: random.i64(1..=ACCOUNTS), to: random.i64(1..=ACCOUNTS) };
                db.transaction(async |tx| transfer(tx, &name, &wanted).await).await
            }
        };
        match outcome {
            Ok(()) => println!("\nwrite {name} Ok ."),
            Err(error) => println!("\nwrite {name} {:?} .", error.kind()),
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Audits each change of an account. It ends only with an error that is no outage.
async fn audit(db: &Datastore) -> Result<()> {
    let accounts = db.subscribe::<Account>("audit").await?;
    let mut accounts =
        accounts.lease(Duration::from_secs(2)).backoff(Duration::ZERO).attempts(u32::MAX);
    loop {
        let change = accounts.next().await?;
        let key = Audit::key(change.key().id());
        let handle = async |tx: &Transaction| {
            change.ack_in(tx).await?;
            let mut audit = tx.get(&key).await?.map(Entity::into_inner).unwrap_or_default();
            audit.changes += 1;
            audit.out_of_turn += i64::from(change.after().unwrap().writes != audit.changes);
            tx.put(&key, audit).await
        };
        if let Err(error) = db.transaction(handle).await {
            change.fail(error);
        }
    }
}

async fn be_worker(setting: &str) {
    // Its input closes when the test ends, however that ends.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));
    let (number, url) = setting.split_once(' ').unwrap();
    let number = number.parse().unwrap();
    let db = loop {
        match kinstore::open(url, manifest()).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            opened => break opened.unwrap(),
        }
    };
    let writers = futures_util::future::join_all((0..4).map(|task| work(&db, number, task)));
    tokio::join!(writers, async { audit(&db).await.unwrap() });
}

struct Worker(Child);

impl Worker {
    /// It sends each write's name and outcome.
    fn start(number: usize, url: &str, reports: Sender<(String, String)>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "--exact", TEST]).env(WORKER, format!("{number} {url}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                if let ["write", name, outcome, "."] = Vec::from_iter(line.split(' '))[..] {
                    reports.send((name.to_owned(), outcome.to_owned())).ok();
                }
            }
        });
        Self(child)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Takes reports until so many transfers have been acknowledged whose names start with `prefix`.
fn await_transfers(
    reports: &Receiver<(String, String)>,
    outcomes: &mut BTreeMap<String, String>,
    prefix: &str,
    mut count: usize,
) {
    while count > 0 {
        let (name, outcome) =
            reports.recv_timeout(Duration::from_secs(120)).expect("the workers are stuck");
        let is_transfer = matches!(name.split('-').nth(1), Some("2" | "3"));
        count -= usize::from(is_transfer && outcome == "Ok" && name.starts_with(prefix));
        outcomes.insert(name, outcome);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_acknowledged_is_lost() {
    if let Ok(setting) = std::env::var(WORKER) {
        return be_worker(&setting).await;
    }
    let server = Server::start(&[]).unwrap();
    let db = kinstore::open(url(server.port()), manifest()).await.unwrap();
    db.put_many((1..=ACCOUNTS).map(|id| (Account::key(id), Account { balance: 0, writes: 0 })))
        .await
        .unwrap();
    db.subscribe::<Account>("audit").await.unwrap();
    let proxy = Proxy::start(server.port()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut dice = random.fork();
    proxy.script(move |_| match dice.u32(..120) {
        0 => Fault::CutRequest,
        1 => Fault::CutReply,
        2 => Fault::Delay,
        _ => Fault::None,
    });

    let through_proxy = format!("{}?sslmode=disable", url(proxy.port()));
    let (sender, reports) = channel();
    let start = |number| (number, Worker::start(number, &through_proxy, sender.clone()));
    let mut workers = Vec::from_iter((0..WORKERS).map(start));
    let mut outcomes = BTreeMap::new();
    let columns = ["from", "to"].map(|name| Column::new(name, Direction::Ascending));
    let index = [IndexDefinition {
        kind: "Transfer".to_owned(),
        ancestor: false,
        properties: columns.into(),
    }];
    for round in 0..ROUNDS {
        await_transfers(&reports, &mut outcomes, "", random.usize(5..30));
        proxy.deliver_delayed();
        workers[random.usize(..WORKERS)] = start(WORKERS + round);
        match round % 8 {
            1 | 5 => server.crash().and_then(|()| server.restart()).unwrap(),
            3 => drop_indexes(&url(server.port())).await,
            2 | 6 => db.add_indexes(&index).await.unwrap(),
            _ => assert_clean(&db).await,
        }
    }

    // Once the faults stop, every worker gets on.
    proxy.script(|_| Fault::None);
    for (number, _) in &workers {
        await_transfers(&reports, &mut outcomes, &format!("{number}-"), 3);
    }
    drop(workers);
    drop(sender);
    outcomes.extend(reports);
    proxy.deliver_delayed();
    server.crash().and_then(|()| server.restart()).unwrap();
    check(&db, &outcomes).await;
    check_audit(&db).await;
}

/// No change was missed, handled twice or overtaken.
async fn check_audit(db: &Datastore) {
    let drained = async {
        while db.subscriptions().await.unwrap()[0].backlog > 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = drained => {}
        failure = audit(db) => panic!("{failure:?}"),
    }
    for account in Account::query().fetch(db).await.unwrap() {
        let audit = db.get(&Audit::key(account.key().id())).await.unwrap().unwrap();
        assert_eq!((audit.changes, audit.out_of_turn), (account.writes, 0));
    }
}

async fn check(db: &Datastore, outcomes: &BTreeMap<String, String>) {
    assert_clean(db).await;
    let transfers = Transfer::query().fetch(db).await.unwrap();
    let users = User::query().fetch(db).await.unwrap();
    let visits = Visit::query().fetch(db).await.unwrap();

    let mut stored = BTreeSet::new();
    stored.extend(transfers.iter().map(|transfer| name_of(transfer.key())));
    stored.extend(users.iter().map(|user| name_of(user.key())));
    stored.extend(visits.iter().map(|visit| name_of(visit.key())));
    for (name, outcome) in outcomes {
        match outcome.as_str() {
            "Ok" => assert!(stored.contains(name), "{name} is lost"),
            "Duplicate" | "Unavailable" | "Conflict" => {
                assert!(!stored.contains(name), "{name} failed, and is stored")
            }
            "OutcomeUnknown" => {}
            // A write that was made twice would have met itself, and be `AlreadyExists`.
            _ => panic!("{name} failed with {outcome}"),
        }
    }

    let emails = BTreeSet::from_iter(users.iter().map(|user| &user.email));
    assert!(!users.is_empty() && emails.len() == users.len());
    for id in 1..=ACCOUNTS {
        let received = transfers.iter().filter(|transfer| transfer.to == id).count() as i64;
        let paid = transfers.iter().filter(|transfer| transfer.from == id).count() as i64;
        assert_eq!(db.get(&Account::key(id)).await.unwrap().unwrap().balance, received - paid);
    }
}

fn name_of<M>(key: &Key<M>) -> String {
    key.id().name().unwrap().to_owned()
}
