"""The service without its HTTP: experiments, decisions and feedback on top of a store."""
