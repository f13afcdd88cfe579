//! Whatever builds locked, with no `.dynamic()`, never meets `MissingIndex`.
//!
//! A seed gives a program of many cases, each on one line and with a kind of its own, so that no
//! case is served by another's index. The cases that a locked build refuses are taken out, and the
//! indexes that it asks for are added. The rest are compiled, and run down random paths.
//!
//! `KINSTORE_SEED` gives another program.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{BUILD_FOLDER, Crate};

const CASES: usize = 80;
/// How deep rules nest before only the first of each symbol is used.
const DEPTH: usize = 3;

/// What all the cases share. It starts no query, so every refusal names the line of a case.
const SHARED: &str = r#"
#![allow(warnings)]
use std::cell::{Cell, RefCell};
use std::hint::black_box;
use kinstore::prelude::*;
use kinstore::{Filter, Order};

pub struct Run { db: Datastore, runtime: tokio::runtime::Runtime, state: Cell<u64>, queries: Cell<u64> }

impl Run {
    fn below(&self, end: u64) -> u64 {
        self.state.set(self.state.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        (self.state.get() >> 33) % end
    }
    fn coin(&self) -> bool { self.below(2) == 0 }
    fn wait<T>(&self, outcome: impl Future<Output = kinstore::Result<T>>) {
        self.queries.set(self.queries.get() + 1);
        let Err(error) = self.runtime.block_on(outcome) else { return };
        // How many values a query has is known only when it runs. Any other error is the build's
        // fault.
        assert!(error.to_string().contains("multiply out"), "{error:?}");
    }
}

trait ApplyIf: Sized {
    fn apply_if(self, on: bool, change: impl FnOnce(Self) -> Self) -> Self { if on { change(self) } else { self } }
}
impl<T> ApplyIf for T {}

struct Search<M> { query: Query<M>, filters: Vec<Filter<M>> }
impl<M> Search<M> {
    fn new(query: Query<M>) -> Self { Self { query, filters: Vec::new() } }
    fn with(&mut self, filter: Filter<M>) -> &mut Self { self.filters.push(filter); self }
    fn build(&self) -> Query<M> { self.filters.iter().cloned().fold(self.query.clone(), Query::filter) }
}

fn add<M>(query: &mut Query<M>, filter: Filter<M>) { *query = query.clone().filter(filter) }
fn add_some<M>(query: &mut Query<M>, filter: Option<Filter<M>>) -> Option<()> { add(query, filter?); None }
fn sorter<M>(order: Order<M>) -> impl Fn(Query<M>) -> Query<M> { move |query| query.order(order.clone()) }
fn nest<M>(query: Query<M>, filter: Filter<M>, times: u64) -> Query<M> {
    if times == 0 { query } else { nest(query, filter.clone(), times - 1).filter(filter) }
}
macro_rules! narrow { ($query:ident, $($filter:expr),+) => { $(let q = $filter; $query = $query.filter(q);)+ } }

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let db = runtime.block_on(kinstore::open("memory:", kinstore::manifest!())).unwrap();
    let run = Run { db, runtime, state: Cell::new(1), queries: Cell::new(0) };
    for case in CASES {
        for _ in 0..100 { case(&run) }
    }
    println!("ran {} queries", run.queries.get());
}
"#;

const CASE: &str = "mod case_NUMBER { use super::*; \
    #[derive(Model)] pub struct MODEL { a: i64, b: i64, c: i64, d: i64, e: i64 } \
    type Alias = Query<MODEL>; struct Params(bool); \
    impl From<Params> for Alias { fn from(params: Params) -> Self { MODEL::query().apply_if(params.0, |q| q.filter(<equality>)) } } \
    fn all<M: Model>() -> Query<M> { M::query() } \
    fn narrowed(q: Alias, run: &Run) -> Alias { q.filter(<equality>) } \
    macro_rules! start { ($model:ty) => { <$model>::query() } } \
    pub fn case(run: &Run) { \
        run.wait(narrowed(Params(false).into(), run).count(&run.db)); run.wait(start!(MODEL).count(&run.db)); \
        run.wait(all::<MODEL>().count(&run.db)); \
        let mut q: Alias = <start>; <statement> <statement> q = q.order(<order>); <end> } }";

/// Each symbol, and what it may become. Some of the last rules are ways out of the scan's sight.
#[rustfmt::skip]
const GRAMMAR: &[(&str, &[&str])] = &[
    ("<start>", &["MODEL::query()", "Params(run.coin()).into()", "Query::from(Params(run.coin()))", "all::<MODEL>()", "start!(MODEL)"]),
    ("<equality>", &["MODEL::<field>.eq(1)", "MODEL::<field>.is_in([1, 2])"]),
    ("<field>", &["A", "B", "C"]),
    ("<order>", &[
        "MODEL::D.desc()", "MODEL::D.asc()", "MODEL::E.asc()", "MODEL::KEY.desc()",
        "if run.coin() { <order> } else { <order> }",
        "[<order>, <order>][run.below(2) as usize].clone()",
    ]),
    ("<filter>", &[
        "<equality>", "<equality>", "<equality>", "<equality>", "<equality>", "<equality>",
        "<filter>.and(<filter>)", "<filter>.or(<filter>)",
        "(match run.below(3) { 0 => <filter>, _ => <filter> })",
        "Filter::all(<list>)", "Filter::any(<list>)",
        "<option>.unwrap_or(<filter>)",
        "('found: { if run.coin() { break 'found <filter>; } <filter> })",
        "({ let mut f = <filter>; let other = &mut f; if run.coin() { *other = <filter>; } f })",
        "({ let pair = (<filter>, <filter>); if run.coin() { pair.0 } else { pair.1 } })",
        "MODEL::D.gt(1)",
        "black_box(<filter>)",
    ]),
    ("<option>", &[
        "run.coin().then(|| <filter>)", "run.coin().then_some(<filter>)", "Some(<filter>)",
        "<option>.or(<option>)", "<option>.filter(|_| run.coin())", "<option>.map(|f| f.and(<filter>))",
        "<list>.into_iter().reduce(Filter::and)", "<list>.into_iter().reduce(|x, y| x.or(y))", "<list>.pop()",
        "<option>.and(<option>)",
    ]),
    ("<list>", &[
        "vec![<filter>, <filter>]",
        "[<option>, <option>].into_iter().flatten().collect::<Vec<_>>()",
        "[<option>, <option>].into_iter().collect::<Option<Vec<_>>>().unwrap_or(vec![])",
        "(0..run.below(3)).map(|_| <filter>).collect::<Vec<_>>()",
        "({ let mut all = Vec::new(); if run.coin() { all.push(<filter>); } all.extend(<option>); all })",
        "({ let mut all = Vec::new(); while run.coin() { all.push(<filter>); } all })",
        "({ let mut all = <list>; all.pop(); all })",
        "({ let mut all = vec![<filter>]; let mut more = <list>; all.append(&mut more); all.remove(0); all })",
        "({ let mut all = <list>; for f in &mut all { if run.coin() { *f = <filter>; } } all })",
        "<list>.into_iter().skip(1).chain(<option>).collect::<Vec<_>>()",
        "({ let mut all = <list>; all.truncate(1); all })",
    ]),
    ("<statement>", &[
        "q = q.filter(<filter>);",
        "q = q.filter_if_some(<option>);",
        "q = q.order(<order>);",
        "q = narrowed(q, run);",
        "q = sorter(<order>)(q);",
        "q = q.apply_if(run.coin(), |mut q| { <statement> q });",
        "q = <list>.into_iter().fold(q, |q, f| q.filter(f));",
        "q = <option>.map_or(q.clone(), |f| q.filter(f));",
        "q = Search::new(q).with(<filter>).with(<filter>).build();",
        "add(&mut q, <filter>);",
        "add_some(&mut q, <option>);",
        "narrow!(q, <filter>, <filter>);",
        "if run.coin() { <statement> } else { <statement> }",
        "if run.coin() { <statement> <end> return; }",
        "if let Some(f) = <option> { q = q.filter(f); }",
        "for f in <list> { if run.coin() { continue; } q = q.filter(f); if run.coin() { break; } }",
        "loop { <statement> if run.coin() { break; } <statement> }",
        "{ let mut change = |f| add(&mut q, f); if run.coin() { change(<filter>); } }",
        "{ let earlier = q.clone(); let get = move || earlier.clone(); <statement> if run.coin() { q = get(); } }",
        "{ let mut other = q.clone(); add(if run.coin() { &mut q } else { &mut other }, <filter>); }",
        "<list>.into_iter().for_each(|f| q = q.clone().filter(f));",
        "(0..run.below(3)).all(|_| { add(&mut q, <filter>); true });",
        "q = nest(q, <filter>, run.below(9));",
        "{ let cell = RefCell::new(q); add(&mut cell.borrow_mut(), <filter>); q = cell.into_inner(); }",
        "{ let mut other = MODEL::query().filter(<filter>); std::mem::swap(&mut q, &mut other); }",
    ]),
    ("<end>", &[
        "run.wait(q.fetch(&run.db));",
        "run.wait(q.count(&run.db));",
        "run.wait(q.clone().keys_only().page(&run.db, 5, None));",
        "run.wait(q.clone().project(MODEL::E).first(&run.db));",
        "run.wait(async { q.clone().allow_filtering().fetch(&run.db).await });",
    ]),
];

/// Replaces each symbol in a rule by one of its own rules.
fn expand(rule: &str, depth: usize, rng: &mut Rng) -> String {
    let mut text = String::new();
    let mut rest = rule;
    while let Some(character) = rest.chars().next() {
        let Some((symbol, rules)) = GRAMMAR.iter().find(|(symbol, _)| rest.starts_with(symbol))
        else {
            text.push(character);
            rest = &rest[character.len_utf8()..];
            continue;
        };
        let is_shallow = depth < DEPTH || *symbol == "<field>";
        let chosen = if is_shallow { rng.usize(..rules.len()) } else { 0 };
        text.push_str(&expand(rules[chosen], depth + 1, rng));
        rest = &rest[symbol.len()..];
    }
    text
}

/// The program with these cases. The first is on the line after [`SHARED`], and one that is left
/// out is an empty line.
fn program(cases: &[Option<String>]) -> String {
    let mut source = SHARED.to_owned();
    let mut names = String::new();
    for (number, case) in cases.iter().enumerate() {
        if let Some(case) = case {
            source.push_str(case);
            names.push_str(&format!("case_{number}::case, "));
        }
        source.push('\n');
    }
    format!("{source}const CASES: &[fn(&Run)] = &[{names}];\n")
}

/// The lines of the queries that a build has refused.
fn refused_lines(output: &str) -> BTreeSet<usize> {
    let refusals = output.lines().filter(|line| !line.contains("this needs an index"));
    let places = refusals.filter_map(|line| line.trim().strip_prefix("error: src/main.rs:"));
    places.map(|place| place.split(':').next().unwrap().parse().unwrap()).collect()
}

/// An `index.yaml` of the entries that a build has asked for.
fn indexes_asked_for(output: &str) -> String {
    let mut yaml = "indexes:\n".to_owned();
    // Cargo indents what a build script prints.
    for line in output.lines().filter_map(|line| line.strip_prefix("  ")) {
        if line.starts_with("- kind:") || line.starts_with("  ") {
            yaml.push_str(line);
            yaml.push('\n');
        }
    }
    yaml
}

#[test]
fn what_builds_locked_never_lacks_an_index() {
    let seed = std::env::var("KINSTORE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let mut cases = Vec::new();
    for number in 0..CASES {
        let case = expand(CASE, 0, &mut rng).replace("MODEL", "ItemNUMBER");
        cases.push(Some(case.replace("NUMBER", &number.to_string())));
    }
    let _alone = BUILD_FOLDER.lock();
    let newcomer = Crate::new();
    newcomer.write("src/main.rs", &program(&cases));
    let refusals = newcomer.run(&["KINSTORE_LOCKED"]).unwrap_err();
    for line in refused_lines(&refusals) {
        let number = line.checked_sub(SHARED.lines().count() + 1).expect(&refusals);
        cases[number] = None;
    }
    let accepted = cases.iter().flatten().count();
    assert!((CASES / 3..CASES).contains(&accepted), "{accepted} cases were accepted: {refusals}");

    newcomer.write("src/main.rs", &program(&cases));
    let requests = newcomer.run(&["KINSTORE_LOCKED"]).unwrap_err();
    newcomer.write("index.yaml", &indexes_asked_for(&requests));
    match newcomer.run(&["KINSTORE_LOCKED"]) {
        Ok(output) => println!("{accepted} cases {}", output.lines().last().unwrap()),
        Err(output) => panic!("seed {seed}: {output}"),
    }
}
