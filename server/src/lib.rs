//! A minimal hyper service on pgweir.
