---
# Installs the nightly gate as a systemd timer, on a machine that prepare.yml has prepared.
#   ansible-playbook -i HOST, playbooks/nightly.yml \
#     -e tcplab_baseline=/srv/images/released.qcow2 -e tcplab_candidate=/srv/images/latest.qcow2
- name: Install the nightly gate
  hosts: all
  gather_subset: [min]
  vars_files: [vars/nightly.yml]
  vars:
    units: "{{ tcplab_units | default('/etc/systemd/system') }}"
    schedule: "{{ tcplab_schedule | default('02:00') }}"
    # One expression, since before ansible-core 2.19 a number that is a template of its own becomes text.
    settings: >-
      {{ {
        'format': 1,
        'state': state,
        'baseline': tcplab_baseline,
        'candidate': tcplab_candidate | default(''),
        'candidate_command': tcplab_candidate_command | default([]),
        'gate_arguments': tcplab_gate_arguments | default([]) | map('string') | list,
        'promote': tcplab_promote | default(false) | bool,
        'timeout_hours': tcplab_timeout_hours | default(12) | float,
        'keep_days': tcplab_keep_days | default(90) | int,
        'keep_runs': tcplab_keep_runs | default(30) | int,
        'keep_images': tcplab_keep_images | default(3) | int,
      } }}
  tasks:
    - name: Check the variables
      ansible.builtin.assert:
        that:
          - tcplab_baseline is defined
          - (tcplab_candidate is defined) != (tcplab_candidate_command is defined)
          - tcplab_gate_arguments | default([]) is not string
        fail_msg: >-
          Set tcplab_baseline, and either tcplab_candidate or tcplab_candidate_command.
          That command and tcplab_gate_arguments are lists.
        quiet: true

    - name: Check the schedule
      tags: [systemd]
      ansible.builtin.command:
        argv: [systemd-analyze, calendar, "{{ schedule }}"]
      changed_when: false
      check_mode: false

    - name: Install the job
      become: "{{ as_root }}"
      block:
        - name: Make its account
          when: tcplab_user is undefined
          ansible.builtin.user:
            name: "{{ account }}"
            system: true
            home: "{{ state }}"
            create_home: false
            shell: /usr/sbin/nologin

        - name: Make its folder
          ansible.builtin.file:
            path: "{{ state }}"
            state: directory
            owner: "{{ account }}"
            mode: "0755"

        - name: Make the folder of its settings
          ansible.builtin.command:
            argv: [mkdir, -p, "{{ settings_file | dirname }}"]
            creates: "{{ settings_file | dirname }}"

        - name: Write its settings, if the installed tcplab takes them
          ansible.builtin.copy:
            content: "{{ settings | to_nice_json }}\n"
            dest: "{{ settings_file }}"
            mode: "0644"
            validate: "{{ python | quote }} -P -m lab.nightly --check %s"

        - name: Write the service and the timer
          ansible.builtin.template:
            src: "{{ item }}.j2"
            dest: "{{ units }}/{{ item }}"
            mode: "0644"
          loop: [tcplab-nightly.service, tcplab-nightly.timer]
          register: written

        - name: Start the timer
          tags: [systemd]
          ansible.builtin.systemd_service:
            name: tcplab-nightly.timer
            enabled: true
            daemon_reload: true
            state: "{{ 'restarted' if written is changed else 'started' }}"
