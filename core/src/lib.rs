//! herdgate
