//! The exported operations, each in a blocking and a non-blocking form.

mod invalidation;
mod monitor;
mod read_through;
mod reads;
mod refreshing;
mod steps;
mod writes;
