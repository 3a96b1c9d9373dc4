"""Views, data sets and stores, and the batches, splits and corruptions made from them."""
