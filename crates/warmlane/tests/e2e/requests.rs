//! Requests and answers of shapes that no list names.
