---
# Where the nightly job lives. nightly.yml and promote.yml must agree on it.
python: "{{ tcplab_prefix | default('/opt/tcplab') }}/bin/python"
state: "{{ tcplab_state | default('/var/lib/tcplab') }}"
settings_file: "{{ tcplab_settings | default('/etc/tcplab/nightly.json') }}"
account: "{{ tcplab_user | default('tcplab') }}"
as_root: "{{ tcplab_become | default(ansible_facts.user_uid != 0) | bool }}"
