"""What `import stepwell` offers: from a source and its options to a module that can be called, shown and saved."""
