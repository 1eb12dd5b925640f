//! Finds claims: the body fields by which a client would choose its priority, a rank or a pod.

use std::ops::Range;

use crate::json::{Reader, Result};

/// Bounds the memory for cuts. A real body has far fewer.
pub(super) const MAX_CUTS: usize = 64;

/// Whether an engine reads the field `name` as an instruction from its router.
pub(super) fn is_claim(name: &[u8]) -> bool {
    matches!(
        name,
        b"priority"
            // SGLang's ranks. The last is the older name of the first.
            | b"routed_dp_rank"
            | b"disagg_prefill_dp_rank"
            | b"data_parallel_rank"
            // Where SGLang gets a prefill or an encoding from, and sends its output to.
            | b"bootstrap_host"
            | b"bootstrap_port"
            | b"bootstrap_room"
            | b"encoder_urls"
            | b"http_worker_ipc"
            // Where vLLM gets a prefill or an encoding from.
            | b"kv_transfer_params"
            | b"ec_transfer_params"
    )
}

/// Whether an engine reads claims inside the field `name` too: SGLang on `/vertex_generate`, and vLLM
/// on `/inference/v1/generate`.
pub(super) fn is_wrapper(name: &[u8]) -> bool {
    matches!(name, b"parameters" | b"sampling_params" | b"extra_args")
}

/// As [`Reader::object`], but skips claims and adds their ranges, each with one comma, to `cuts`.
#[inline]
pub(super) fn read_object<'a>(
    reader: &mut Reader<'a>,
    cuts: &mut Vec<Range<usize>>,
    mut member: impl FnMut(&mut Reader<'a>, &[u8], &mut Vec<Range<usize>>) -> Result<()>,
) -> Result<()> {
    let (mut kept_end, mut run) = (None, None::<Range<usize>>);
    reader.members(|reader, key, raw_name| {
        if is_claim(key) {
            reader.skip()?;
            let start = kept_end.or(run.as_ref().map(|run| run.start)).unwrap_or(raw_name.start());
            run = Some(start..reader.offset());
            return Ok(());
        }
        if let Some(run) = run.take() {
            // Claims that open the object have no comma before them, so they take the one after.
            note(cuts, if kept_end.is_some() { run } else { run.start..raw_name.start() });
        }
        member(reader, key, cuts)?;
        kept_end = Some(reader.offset());
        Ok(())
    })?;
    if let Some(run) = run {
        note(cuts, run);
    }
    Ok(())
}

/// Keeps at most one cut past the limit, which shows that there are too many.
pub(super) fn note(cuts: &mut Vec<Range<usize>>, cut: Range<usize>) {
    if cuts.len() <= MAX_CUTS {
        cuts.push(cut);
    }
}

/// Skips a wrapper's value, but records the claims in it.
pub(super) fn skip(reader: &mut Reader<'_>, cuts: &mut Vec<Range<usize>>) -> Result<()> {
    read_object(
        reader,
        cuts,
        |reader, key, cuts| if is_wrapper(key) { skip(reader, cuts) } else { reader.skip() },
    )
}
