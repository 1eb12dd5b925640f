//! One request's life: parse, schedule, dispatch, observe, finish.
