//! The C library. Doc comments on exported items become `include/herdgate.h`.
//!
//! Every function relies on the contract at the top of that header: a pointer is NULL or valid for
//! the call, with the length given beside it. SAFETY comments call this "the header's contract".

#![allow(unsafe_code)]
// Exported types are spelled as in the header, so that one search finds both.
#![allow(non_camel_case_types)]

mod cache;
mod call;
mod callback;
mod config;
mod entry;
mod error;
mod event_loop;
mod fetch;
mod invalidation;
mod jobs;
mod logs;
mod monitor;
mod options;
mod outcome;
mod permit;
mod read_through;
mod reads;
mod slice;
mod tasks;
mod versioned;
mod writes;
