include!("shared/models.rs");

#[derive(Model)]
struct Form {
    #[model(serde)]
    answers: Vec<String>,
}

fn main() {
    let _ = Form::query().filter(Form::ANSWERS.contains("yes")).allow_filtering();
    let _ = Greeting::query().order(Greeting::CONTENT.desc());
    let _ = Greeting::query().project(Greeting::CONTENT);
}
