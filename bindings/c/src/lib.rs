//! The C library. Doc comments on exported items become `include/herdgate.h`.
//!
//! Every function relies on the contract at the top of that header: a pointer is NULL or valid for
//! the call, with the length given beside it. SAFETY comments call this "the header's contract".

#![allow(unsafe_code)]
// Exported types are spelled as in the header, so that one search finds both.
#![allow(non_camel_case_types)]

mod cache;
mod calls;
mod fetch;
mod host;
mod types;
