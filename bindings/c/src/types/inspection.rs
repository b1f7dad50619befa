//! What `herdgate_inspect` finds.

use herdgate::Inspection;

use crate::types::slice::herdgate_slice;

/// The variants of one key.
pub struct herdgate_inspection {
    items: Vec<herdgate_variant>,
    /// The items point into these two.
    _tags: Vec<Vec<herdgate_slice>>,
    _variants: Vec<Inspection>,
}

// SAFETY: its pointers lead only to memory that it owns and never changes.
unsafe impl Send for herdgate_inspection {}

/// What a key holds for one codec and version. A later release may add fields at the end.
#[repr(C)]
pub struct herdgate_variant {
    /// The `name` of the call that stored it, or empty.
    name: herdgate_slice,
    /// "fresh", "stale", "invalid", or "fetching" if there is no entry yet.
    state: herdgate_slice,
    /// Why it is stale or invalid, or empty.
    reason: herdgate_slice,
    /// The time since it was stored.
    age_ms: f64,
    /// How much longer it is fresh, which may be INFINITY.
    ttl_ms: f64,
    /// The length of its value.
    size: usize,
    /// A tag whose name was not kept is `#` and its hash.
    tags: *const herdgate_slice,
    tag_count: usize,
    /// This process's memory tier has it.
    in_memory: bool,
    in_redis: bool,
    /// Some process is fetching it.
    leased: bool,
}

/// The variant at `index`, or NULL past the last. It is valid as long as the inspection.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_inspection_get(
    inspection: Option<&herdgate_inspection>,
    index: usize,
) -> Option<&herdgate_variant> {
    inspection?.items.get(index)
}

/// Frees what `herdgate_inspect` gave.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_inspection_free(inspection: Option<Box<herdgate_inspection>>) {
    drop(inspection);
}

impl From<Vec<Inspection>> for herdgate_inspection {
    fn from(variants: Vec<Inspection>) -> Self {
        let tags_of =
            |variant: &Inspection| variant.tags.iter().map(|tag| herdgate_slice::of(tag.as_bytes())).collect();
        let tags: Vec<Vec<_>> = variants.iter().map(tags_of).collect();
        let items = variants.iter().zip(&tags).map(|(variant, tags)| describe(variant, tags)).collect();
        Self { items, _tags: tags, _variants: variants }
    }
}

fn describe(variant: &Inspection, tags: &[herdgate_slice]) -> herdgate_variant {
    herdgate_variant {
        name: herdgate_slice::of_optional(variant.name.as_deref()),
        state: herdgate_slice::of(variant.state.as_bytes()),
        reason: herdgate_slice::of_optional(variant.reason.as_deref()),
        age_ms: variant.age.as_secs_f64() * 1000.0,
        ttl_ms: variant.ttl.map_or(f64::INFINITY, |ttl| ttl.as_secs_f64() * 1000.0),
        size: variant.size,
        tags: tags.as_ptr(),
        tag_count: tags.len(),
        in_memory: variant.in_memory,
        in_redis: variant.in_redis,
        leased: variant.leased,
    }
}
