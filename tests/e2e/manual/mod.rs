//! The manual is held to the product: its reference is generated, its guides are run, and its links resolve.

mod guides;
mod links;
mod reference;
