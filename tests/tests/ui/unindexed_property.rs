include!("shared/models.rs");

fn main() {
    let _ = Greeting::query().filter(Greeting::CONTENT.eq("hi"));
    let _ = Greeting::query().order(Greeting::CONTENT.desc());
    let _ = Greeting::query().project(Greeting::CONTENT);
}
