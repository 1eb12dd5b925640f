//! An Endpoint Picker for LLM serving that routes by cached prefix and by load.
