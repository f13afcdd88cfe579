include!("shared/models.rs");

fn main() {
    let _ = Guestbook::query().ancestor(&Greeting::key(1));
    let _ = Greeting::key(1).child::<Guestbook>(2);
}
