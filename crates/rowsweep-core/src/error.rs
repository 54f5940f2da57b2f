use std::fmt;

use crate::TableName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller would act differently on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is wrong whatever the database holds.
    Usage,
    /// The job can't be done safely.
    Refused,
    /// Another transaction holds a row that we need.
    RowBusy,
    /// Another transaction holds a whole table, or the whole database.
    TableBusy,
    /// The batch took too long, and a smaller one may not.
    TooSlow,
    /// A foreign key stands in the way.
    Referenced,
    /// A unique key is taken.
    Duplicate,
    /// A row breaks some other constraint.
    BadRow,
    /// Rows are not what the archive holds.
    Changed,
    /// The connection is gone, so the outcome of a commit is unknown.
    Connection,
    SchemaChanged,
    Database,
    Store,
    /// The store did not answer, and may later. What it was asked to do may have been done.
    Unavailable,
    /// Another job changed the store under this one.
    Superseded,
    /// A file of the store is missing, or is not what the log says.
    Damaged,
    Cancelled,
}

/// What can be done about an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Its batch was rolled back, and may go through again, or in parts.
    RetryBatch,
    /// Nobody knows what was committed. After a pause, that has to be settled, and the job can go on.
    Reconnect,
    /// Only if the user lets the rows that raise it be skipped.
    SkipRows,
    None,
}

impl ErrorKind {
    pub fn recovery(self) -> Recovery {
        match self {
            Self::RowBusy | Self::TooSlow | Self::Referenced | Self::Changed => Recovery::RetryBatch,
            Self::Connection | Self::Unavailable => Recovery::Reconnect,
            Self::Database | Self::Duplicate | Self::BadRow => Recovery::SkipRows,
            Self::Usage | Self::Refused | Self::TableBusy | Self::SchemaChanged | Self::Cancelled => Recovery::None,
            Self::Store | Self::Superseded | Self::Damaged => Recovery::None,
        }
    }

    /// The stable name that reports use.
    pub fn code(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::Refused => "refused",
            Self::RowBusy | Self::TableBusy => "locked",
            Self::TooSlow => "timeout",
            Self::Referenced => "referenced",
            Self::Duplicate => "duplicate",
            Self::Changed => "changed",
            Self::Connection => "connection",
            Self::SchemaChanged => "schema_changed",
            Self::Database | Self::BadRow => "database",
            Self::Store | Self::Unavailable | Self::Superseded => "store",
            Self::Damaged => "damaged",
            Self::Cancelled => "cancelled",
        }
    }
}

/// An error that says what happened and, where we know it, what to do next.
#[derive(Debug, Clone)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub remedy: Option<String>,
    /// The database's own codes, such as an error number and a SQLSTATE. Reports show the first.
    pub native_codes: Vec<String>,
    /// The table whose statement failed, where that is known.
    pub table: Option<Box<TableName>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, native_codes: Vec::new(), table: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn database(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Database, message)
    }

    pub fn store(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Store, message)
    }

    pub fn schema_changed(table: impl fmt::Display) -> Self {
        Self::new(ErrorKind::SchemaChanged, format!("the definition of {table} changed while the job ran"))
            .remedy("Check that the command still means what you want, and run it again.")
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    #[must_use]
    pub fn on_table(mut self, table: &TableName) -> Self {
        self.table.get_or_insert_with(|| Box::new(table.clone()));
        self
    }

    pub fn code(&self) -> &str {
        self.native_codes.first().map_or(self.kind.code(), String::as_str)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.remedy {
            Some(remedy) => write!(f, "\n{remedy}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::store(format!("could not arrange rows in columns: {error}"))
    }
}

/// Scratch files are the only plain I/O outside the store and the databases, which have errors of their own.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::store(format!("could not use a temporary file: {error}"))
            .remedy("Free some space in the temporary folder, or set TMPDIR to another.")
    }
}
