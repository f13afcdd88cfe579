//! SeaORM on sqlx, with a pool of one connection that it does not test before each use.

use sea_orm::entity::prelude::*;
use sea_orm::{ConnectOptions, Database, IntoActiveModel, QueryOrder, QuerySelect};

use crate::data::{Client, Result, Row};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(schema_name = "sea", table_name = "greetings")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub book: String,
    pub author: Option<String>,
    pub content: String,
    pub date: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

fn decode(Model { id, book, author, content, date }: Model) -> Row {
    Row { id, book, author, content, date }
}

fn encode(Row { id, book, author, content, date }: Row) -> ActiveModel {
    Model { id, book, author, content, date }.into_active_model()
}

pub struct Sea(DatabaseConnection);

impl Sea {
    pub async fn connect(url: &str) -> Result<Self> {
        let mut options = ConnectOptions::new(url);
        options.max_connections(1).test_before_acquire(false).sqlx_logging(false);
        Ok(Self(Database::connect(options).await?))
    }
}

impl Client for Sea {
    async fn get(&mut self, _book: &str, id: i64) -> Result<Option<Row>> {
        Ok(Entity::find_by_id(id).one(&self.0).await?.map(decode))
    }

    async fn latest_ten(&mut self, book: &str) -> Result<Vec<Row>> {
        let query = Entity::find().filter(Column::Book.eq(book)).order_by_desc(Column::Date);
        Ok(query.limit(10).all(&self.0).await?.into_iter().map(decode).collect())
    }

    async fn insert(&mut self, row: Row) -> Result<()> {
        Entity::insert(encode(row)).exec_without_returning(&self.0).await?;
        Ok(())
    }

    async fn insert_many(&mut self, rows: Vec<Row>) -> Result<()> {
        Entity::insert_many(rows.into_iter().map(encode)).exec_without_returning(&self.0).await?;
        Ok(())
    }
}
