include!("shared/models.rs");

fn main() {
    let _ = Greeting::query().filter(Guestbook::TITLE.eq("a"));
    let _ = Greeting::query().order(Guestbook::TITLE.asc());
}
