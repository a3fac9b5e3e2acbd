---
# ansible-playbook -i HOST, playbooks/prepare.yml
# To leave out the kernel build tools, add: -e '{"tcplab_without": ["builds"]}'
- name: Prepare a machine for tcplab
  hosts: all
  gather_subset: [min]
  vars:
    tcplab_without: []
    # Each row: a package, what shows that it is there, what needs it.
    tcplab_rows: >-
      {{ lookup('ansible.builtin.file', playbook_dir ~ '/../lab/packages.txt').splitlines()
         | select('match', '[a-z0-9]') | map('split') | list }}
  tasks:
    - name: Refuse a machine that the lab cannot run on
      ansible.builtin.assert:
        that:
          - ansible_facts.os_family == 'Debian'
          - ansible_facts.architecture == 'x86_64'
        fail_msg: >-
          This playbook is for Debian and Ubuntu on x86-64,
          not {{ ansible_facts.distribution }} on {{ ansible_facts.architecture }}.
        quiet: true

    - name: Install the lab's packages, and the package lists that apt targets need
      become: "{{ ansible_facts.user_uid != 0 }}"
      ansible.builtin.apt:
        name: "{{ tcplab_rows | rejectattr(2, 'in', tcplab_without) | map('first') | list }}"
        state: present
        install_recommends: false
        update_cache: true
