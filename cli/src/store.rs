//! Which store a command is for, and opening it.

use std::time::Duration;

use clap::Args;
use kinstore::database::Database;
use kinstore::{AnyKey, Datastore, Manifest, Options};

use crate::account::Account;
use crate::failure::{Failure, Result};
use crate::progress;

/// A command reads most things once, so a larger cache would only be memory.
const CACHE_BYTES: usize = 48 << 20;
const CONSOLE_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct Store {
    /// The store: redb:FILE, rocksdb:DIR, postgres://USER@HOST/DATABASE or azure:TABLE
    #[arg(
        long = "store",
        global = true,
        env = "KINSTORE_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub(crate) url: Option<String>,
    /// For an Azure store that this creates: over how many partitions to spread each kind's indexes
    #[arg(long, global = true, default_value_t = 1, hide_short_help = true)]
    shards: u8,
    /// Keep to one namespace
    #[arg(long, global = true)]
    pub(crate) namespace: Option<String>,
    #[command(flatten)]
    pub(crate) account: Account,
}

impl Store {
    pub(crate) async fn open(&self) -> Result<Datastore> {
        self.open_with(|options| options.create(false)).await
    }

    pub(crate) async fn open_database(&self) -> Result<Database> {
        Ok(self.open().await?.database().clone())
    }

    pub(crate) async fn open_or_create(&self) -> Result<Datastore> {
        self.open_with(|options| options.create(true)).await
    }

    /// Someone waits for each page of a console. One that writes also cleans up, as a program
    /// would.
    pub(crate) async fn open_for_console(&self, is_writable: bool) -> Result<Datastore> {
        let adjust = |options: Options| {
            options.create(false).background_cleanup(is_writable).deadline(CONSOLE_DEADLINE)
        };
        self.open_with(adjust).await
    }

    /// Refuses a key that is outside of `--namespace`.
    pub(crate) fn admit(&self, key: &AnyKey) -> Result<()> {
        match &self.namespace {
            Some(own) if *own != key.namespace() => {
                Err(Failure::usage(format_args!("{key:?} is not in --namespace {own:?}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn url(&self) -> Result<&str> {
        self.url
            .as_deref()
            .ok_or_else(|| Failure::usage("name a store with --store or KINSTORE_URL"))
    }

    /// The options for opening the store at `url`.
    pub(crate) fn options(&self, url: &str) -> Result<Options> {
        // A query must never build an index, or have anything deleted, in a store that the command
        // line is only looking at.
        let options =
            Options::new().cache_bytes(CACHE_BYTES).development(false).background_cleanup(false);
        self.with_account(options, url)
    }

    /// The same with the library's defaults, for a command that serves the store as a program
    /// would.
    pub(crate) fn options_of_a_program(&self, url: &str) -> Result<Options> {
        self.with_account(progress::watch(Options::new()), url)
    }

    fn with_account(&self, options: Options, url: &str) -> Result<Options> {
        if !url.to_ascii_lowercase().starts_with("azure:") {
            return Ok(options);
        }
        Ok(options.azure_client(self.account.client()?).azure_shards(self.shards))
    }

    async fn open_with(&self, adjust: impl FnOnce(Options) -> Options) -> Result<Datastore> {
        let url = self.url()?;
        let options = adjust(self.options(url)?);
        let db = progress::watch(options).open(url, Manifest::of_store()).await?;
        match &self.namespace {
            Some(namespace) => Ok(db.namespace(namespace)?),
            None => Ok(db),
        }
    }
}
