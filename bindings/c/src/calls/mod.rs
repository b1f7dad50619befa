//! The exported operations, each in a blocking and a non-blocking form.

mod figures;
mod inspecting;
mod invalidation;
mod monitor;
mod read_through;
mod reads;
mod refreshing;
mod steering;
mod steps;
mod writes;
