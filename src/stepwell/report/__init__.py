"""Where a program's time goes: what `stepwell bench` and `stepwell explain` measure, and the page that shows it."""
