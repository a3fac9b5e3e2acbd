"""The job that playbooks/nightly.yml installs and playbooks/promote.yml calls: gate, promote, retain."""
