"""Problems from many fields, on which the default fit is scored."""
