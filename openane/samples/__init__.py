"""Small programs and models to try the commands on."""
