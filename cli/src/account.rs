//! Which Azure account a command is for, and how it signs in. Every client is made here.
//!
//! The account is that of `AZURE_STORAGE_CONNECTION_STRING`, unless the user names one and a way to
//! sign in to it with Entra ID. Only that way is tried: nothing searches for credentials.

use std::cell::OnceCell;
use std::env;

use clap::{Args, ValueEnum};
use kinstore::azure_tables::azure_identity::{
    ClientSecretCredential, DeveloperToolsCredential, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
};
use kinstore::azure_tables::{BoxError, Client, ClientBuilder, Credential};

use crate::failure::{Failure, Result};

#[derive(Args)]
pub(crate) struct Account {
    /// An Azure storage account to sign in to with Entra ID, in place of
    /// AZURE_STORAGE_CONNECTION_STRING: its name, or the URL of its Table service
    #[arg(
        long,
        global = true,
        env = "KINSTORE_AZURE_ACCOUNT",
        hide_env_values = true,
        hide_short_help = true,
        value_name = "ACCOUNT"
    )]
    azure_account: Option<String>,
    /// How to sign in to --azure-account
    #[arg(
        long,
        global = true,
        env = "KINSTORE_AZURE_SIGN_IN",
        hide_env_values = true,
        hide_short_help = true,
        value_name = "METHOD"
    )]
    azure_sign_in: Option<SignIn>,
    /// Kept so that a command with several uses for the account signs in once.
    #[arg(skip)]
    client: OnceCell<Client>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SignIn {
    /// As the user of `az login` or `azd auth login`
    DeveloperTools,
    /// As this Azure host; AZURE_CLIENT_ID picks a user-assigned identity
    ManagedIdentity,
    /// With AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_FEDERATED_TOKEN_FILE
    WorkloadIdentity,
    /// With AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET
    ClientSecret,
}

impl Account {
    /// Whether the user has said anything about an account.
    pub(crate) fn is_given(&self) -> bool {
        self.azure_account.is_some()
            || self.azure_sign_in.is_some()
            || env::var_os("AZURE_STORAGE_CONNECTION_STRING").is_some_and(|text| !text.is_empty())
    }

    /// The account's client. It asks for no token until its first request.
    pub(crate) fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = self.new_client()?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    fn new_client(&self) -> Result<Client> {
        match (&self.azure_account, self.azure_sign_in) {
            (None, None) => Ok(Client::from_env()?),
            (Some(account), Some(sign_in)) => entra_id_client(account, sign_in),
            (Some(_), None) => Err(Failure::usage(
                "--azure-account needs --azure-sign-in, such as `--azure-sign-in developer-tools`",
            )),
            (None, Some(_)) => Err(Failure::usage("--azure-sign-in needs --azure-account")),
        }
    }
}

fn entra_id_client(account: &str, sign_in: SignIn) -> Result<Client> {
    let credential = sign_in
        .credential()
        .map_err(|error| Failure::usage(error).within("cannot sign in with Entra ID"))?;
    let builder = if account.contains("://") {
        ClientBuilder::new(account, credential)
    } else {
        ClientBuilder::for_account(account, credential)
    };
    let client = builder.and_then(ClientBuilder::build);
    client.map_err(|error| Failure::from(error).within("--azure-account"))
}

impl SignIn {
    fn credential(self) -> std::result::Result<Credential, BoxError> {
        match self {
            Self::DeveloperTools => Ok(Credential::token(DeveloperToolsCredential::new(None)?)),
            Self::ManagedIdentity => {
                let options = ManagedIdentityCredentialOptions {
                    user_assigned_id: env::var("AZURE_CLIENT_ID")
                        .ok()
                        .map(UserAssignedId::ClientId),
                    ..Default::default()
                };
                Ok(Credential::token(ManagedIdentityCredential::new(Some(options))?))
            }
            Self::WorkloadIdentity => Ok(Credential::token(WorkloadIdentityCredential::new(None)?)),
            Self::ClientSecret => {
                let tenant_id = required_variable("AZURE_TENANT_ID")?;
                let client_id = required_variable("AZURE_CLIENT_ID")?;
                let secret = required_variable("AZURE_CLIENT_SECRET")?;
                let identity =
                    ClientSecretCredential::new(&tenant_id, client_id, secret.into(), None)?;
                Ok(Credential::token(identity))
            }
        }
    }
}

/// The standard library's own error is not passed on, since it can quote the value.
fn required_variable(name: &str) -> std::result::Result<String, String> {
    env::var(name).map_err(|_| format!("set {name}"))
}
