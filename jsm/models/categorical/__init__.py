"""Binary, ordinal and multinomial regression."""
