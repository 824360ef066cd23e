//! Why a transfer failed, sorted by whose fault it is.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_object::GetObjectError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub fault: Fault,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Forbidden,
    /// The source is not what it was when the transfer began, or what its checksum says.
    Changed,
    /// A bad name or link, or something past a limit.
    Refused,
    DiskFull,
    /// Any other failure to read or write here.
    Disk,
    /// S3 or the network, for longer than the client's patience. Nothing is wrong with the files.
    Unavailable,
}

impl Error {
    pub fn new(fault: Fault, message: impl Into<String>) -> Error {
        Error { fault, message: message.into() }
    }

    /// `what` is such as `cannot write "a.txt"`.
    pub fn of_disk(what: impl Display, error: impl Into<io::Error>) -> Error {
        match error.into() {
            error if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Error::new(Fault::DiskFull, format!("{what}: the disk is full"))
            }
            error => Error::new(Fault::Disk, format!("{what}: {error}")),
        }
    }

    /// The same error, with what was being done before it.
    pub fn within(self, what: impl Display) -> Error {
        Error { message: format!("{what}: {}", self.message), ..self }
    }
}

/// Why one try of one call failed.
pub(crate) enum Failure {
    Passing(String),
    /// The bucket is in this other region.
    Elsewhere(String),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Final(error)
    }
}

/// Parts of the codes with which S3 refuses one try, or the machine, and not the file.
const PASSING_CODES: [&str; 11] = [
    "BadDigest",
    "Conflict",
    "IncompleteBody",
    "InvalidAccessKeyId",
    "Mismatch",
    "OperationAborted",
    "Signature",
    "Skewed",
    "Throttl",
    "Timeout",
    "Token",
];

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E, HttpResponse>> for Failure {
    fn from(error: SdkError<E, HttpResponse>) -> Failure {
        let said = spillway_aws::explain(&error);
        let mut causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
        if causes.any(|cause| cause.is::<CredentialsError>()) {
            return Error::new(Fault::Unavailable, said).into();
        }
        let Some(response) = error.raw_response() else {
            return match error {
                SdkError::ConstructionFailure(_) => Error::new(Fault::Refused, said).into(),
                _ => Failure::Passing(said),
            };
        };
        let (status, region) = (response.status().as_u16(), response.headers().get("x-amz-bucket-region"));
        let is_of_object = std::any::TypeId::of::<E>() == std::any::TypeId::of::<GetObjectError>();
        let (fault, said) = match (status, error.code(), region) {
            (301 | 307, _, Some(region))
            | (400, Some("AuthorizationHeaderMalformed" | "IllegalLocationConstraintException"), Some(region)) => {
                return Failure::Elsewhere(region.to_owned());
            }
            (412, ..) => (Fault::Changed, "it was replaced meanwhile".to_owned()),
            (408 | 429 | 500.., None, _) => return Failure::Passing(format!("S3 answered with status {status}")),
            // A refusal without a code is a proxy's.
            (..=300 | 408 | 429 | 500.., ..) | (_, None, _) => return Failure::Passing(said),
            (_, Some(code), _) if PASSING_CODES.iter().any(|part| code.contains(part)) => {
                return Failure::Passing(said);
            }
            (_, Some("NoSuchKey"), _) => (Fault::Missing, "it does not exist".to_owned()),
            (_, Some("NoSuchBucket"), _) => (Fault::Missing, "its bucket does not exist".to_owned()),
            (_, Some("NoSuchUpload"), _) => (Fault::Unavailable, said),
            (_, Some("InvalidObjectState"), _) => (Fault::Forbidden, "it is archived; restore it first".to_owned()),
            // This is how S3 tells of a missing object to whoever may read it, but not list its bucket.
            (403, ..) if said.contains("s3:ListBucket") && is_of_object => {
                (Fault::Missing, "it does not exist".to_owned())
            }
            (403, ..) => (Fault::Forbidden, said),
            _ => (Fault::Refused, said),
        };
        Error::new(fault, said).into()
    }
}
