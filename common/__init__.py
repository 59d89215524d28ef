"""What every other package may need: errors, locations, locks, seeding, progress, devices and their limits."""
