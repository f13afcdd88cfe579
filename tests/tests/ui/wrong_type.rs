include!("shared/models.rs");

fn main() {
    let _ = Greeting::query().filter(Greeting::STARS.eq("five"));
    let _ = Greeting::query().filter(Greeting::AUTHOR.gt(5));
    let _ = Guestbook::key(1.5);
}
