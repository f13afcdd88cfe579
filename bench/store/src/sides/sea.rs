//! SeaORM on sqlx and SQLite, with one connection: more would only contend for the file.

use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use sea_orm::sea_query::OnConflict;
use sea_orm::{
    ColumnTrait, ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbErr, EntityTrait,
    JoinType, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, RelationTrait, Set,
    TransactionTrait,
};

use self::greeting::{Column, Entity as Greetings};
use super::sqlite;
use crate::data::{Product, Row};
use crate::side::{Async, Op, Result, Sink};

macro_rules! entity {
    ($module:ident $table:literal { $($fields:tt)* } { $($relations:tt)* }) => {
        mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, DeriveEntityModel)]
            #[sea_orm(table_name = $table)]
            pub struct Model { $($fields)* }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation { $($relations)* }

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

entity!(greeting "greetings" {
    #[sea_orm(primary_key, auto_increment = false)] pub id: i64,
    pub book: String, pub author: Option<String>, pub content: String, pub date: i64,
} {});
entity!(product "products" {
    #[sea_orm(primary_key, auto_increment = false)] pub id: i64,
    pub colour: i64, pub size: i64, pub name: String, pub tags: String,
} {});
entity!(tag "tags" {
    #[sea_orm(primary_key, auto_increment = false)] pub tag: String,
    #[sea_orm(primary_key, auto_increment = false)] pub product: i64,
} {
    #[sea_orm(belongs_to = "super::product::Entity", from = "Column::Product", to = "super::product::Column::Id")]
    Product,
});

pub struct Sea(DatabaseConnection, PathBuf);

async fn put(db: &impl ConnectionTrait, rows: Vec<Row>) -> Result<()> {
    let active = |Row { id, book, author, content, date }| greeting::ActiveModel {
        id: Set(id),
        book: Set(book),
        author: Set(author),
        content: Set(content),
        date: Set(date),
    };
    let mut upsert = OnConflict::column(Column::Id);
    upsert.update_columns([Column::Book, Column::Author, Column::Content, Column::Date]);
    Greetings::insert_many(rows.into_iter().map(active))
        .on_conflict(upsert)
        .exec_without_returning(db)
        .await?;
    Ok(())
}

impl Async for Sea {
    async fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        sqlite::create(path)?;
        let mut options = ConnectOptions::new(format!("sqlite:{}", path.display()));
        options
            .max_connections(1)
            .test_before_acquire(false)
            .sqlx_logging(false)
            .idle_timeout(None)
            .max_lifetime(None);
        let db = Database::connect(options).await?;
        db.execute_unprepared(&sqlite::pragmas(cache_bytes).join(";")).await?;
        Ok(Self(db, path.to_owned()))
    }

    async fn stock(&self, products: &[Product]) -> Result<()> {
        sqlite::stock(&self.1, products)
    }

    async fn run(&self, op: Op, sink: &mut Sink) -> Result<()> {
        let db = &self.0;
        let latest = || Greetings::find().order_by_desc(Column::Date).limit(10);
        let products = || product::Entity::find().limit(10);
        let greetings = match op {
            Op::Get(_, id) => Vec::from_iter(Greetings::find_by_id(id).one(db).await?),
            Op::Latest(book) | Op::Parsed(book) => {
                latest().filter(Column::Book.eq(book)).all(db).await?
            }
            Op::NextPage(book, date) => {
                latest().filter(Column::Book.eq(book)).filter(Column::Date.lt(date)).all(db).await?
            }
            Op::ByAuthor(author) => latest().filter(Column::Author.eq(author)).all(db).await?,
            Op::ByAuthors(authors) => {
                latest().filter(Column::Author.is_in(authors)).all(db).await?
            }
            Op::Count(author) => {
                sink.value(
                    Greetings::find().filter(Column::Author.eq(author)).count(db).await? as i64,
                );
                return Ok(());
            }
            Op::Dates(book) => {
                let dates = latest()
                    .filter(Column::Book.eq(book))
                    .limit(100)
                    .select_only()
                    .columns([Column::Id, Column::Date]);
                for pair in &dates.into_tuple::<(i64, i64)>().all(db).await? {
                    sink.value(pair);
                }
                return Ok(());
            }
            Op::Stream => {
                let mut all = Greetings::find().stream(db).await?;
                while let Some(row) = all.try_next().await? {
                    sink.unordered((row.id, row.author, row.content, row.date));
                }
                return Ok(());
            }
            Op::Both(colour, size) => {
                let both = products()
                    .filter(product::Column::Colour.eq(colour))
                    .filter(product::Column::Size.eq(size));
                return sink.sea_products(both.order_by_asc(product::Column::Id).all(db).await);
            }
            Op::Tagged(name) => {
                let tagged = products()
                    .join_rev(JoinType::InnerJoin, tag::Relation::Product.def())
                    .filter(tag::Column::Tag.eq(name));
                return sink.sea_products(tagged.order_by_asc(tag::Column::Product).all(db).await);
            }
            Op::Put(row) => return put(db, vec![row]).await,
            Op::PutMany(rows) => return put(db, rows).await,
            Op::Update(row) => {
                let transaction = db.begin().await?;
                if let Some(found) = Greetings::find_by_id(row.id).one(&transaction).await? {
                    let edited = greeting::ActiveModel {
                        author: Set(row.author),
                        content: Set(row.content),
                        ..found.into()
                    };
                    Greetings::update(edited).exec(&transaction).await?;
                }
                return Ok(transaction.commit().await?);
            }
            Op::Delete(_, id) => {
                return Ok(Greetings::delete_by_id(id).exec(db).await.map(drop)?);
            }
            Op::DeleteMany(keys) => {
                let listed = Column::Id.is_in(keys.into_iter().map(|(_, id)| id));
                return Ok(Greetings::delete_many().filter(listed).exec(db).await.map(drop)?);
            }
        };
        for row in &greetings {
            sink.greeting(row.id, row.author.as_deref(), &row.content, row.date);
        }
        Ok(())
    }
}

impl Sink {
    fn sea_products(
        &mut self,
        products: std::result::Result<Vec<product::Model>, DbErr>,
    ) -> Result<()> {
        self.rows(
            products?.into_iter().map(|row| (row.id, row.colour, row.size, row.name, row.tags)),
        );
        Ok(())
    }
}
