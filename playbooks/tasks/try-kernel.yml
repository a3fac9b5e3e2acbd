---
# First, since GRUB would otherwise prefer the newest kernel as soon as it is installed.
- name: Make the running kernel the default
  ansible.builtin.command:
    argv: [grub-set-default, "{{ old_entry.stdout_lines[-1] }}"]
  changed_when: true

- name: Have GRUB follow that default, and a panic end in a reboot
  ansible.builtin.copy:
    dest: /etc/default/grub.d/zz-tcplab.cfg
    mode: "0644"
    content: |
      # Written by tcplab's kernel.yml.
      GRUB_DEFAULT=saved
      GRUB_SAVEDEFAULT=false
      GRUB_RECORDFAIL_TIMEOUT=5
      GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX panic=10"

- name: Write GRUB's menu
  ansible.builtin.command: update-grub
  changed_when: true

- name: Install the kernel
  ansible.builtin.command:
    argv: "{{ ['apt-get', 'install', '--yes', '--no-install-recommends', '--no-remove', '-oDPkg::Lock::Timeout=300'] + wanted }}"
  environment:
    DEBIAN_FRONTEND: noninteractive
  vars:
    # Two builds often have one version. The apt module would keep the first.
    wanted: "{{ ['--reinstall', '--allow-downgrades'] + sent_debs if debs else [tcplab_kernel, image_package] }}"
  changed_when: true

- name: Find it in GRUB's menu
  ansible.builtin.script: files/grub-entry {{ release | quote }}
  register: new_entry
  changed_when: false

- name: Boot it once
  when: not ansible_check_mode
  block:
    - name: Write a timer that reboots a kernel which comes up, but cannot be reached
      ansible.builtin.template:
        src: "{{ item }}.j2"
        dest: /etc/systemd/system/{{ item }}
        mode: "0644"
      loop: [tcplab-fallback.service, tcplab-fallback.timer]

    - name: Enable the timer
      ansible.builtin.command: systemctl enable tcplab-fallback.timer  # noqa: command-instead-of-module
      changed_when: true

    - name: Choose the kernel for the next boot only
      ansible.builtin.command:
        argv: [grub-reboot, "{{ new_entry.stdout_lines[-1] }}"]
      changed_when: true

    - name: Reboot, and wait for either kernel
      ansible.builtin.reboot:
        reboot_timeout: "{{ 3 * fallback_s | int }}"
        connect_timeout: 60

    - name: Ask which kernel came up
      ansible.builtin.command: uname -r
      register: booted
      changed_when: false
      failed_when: booted.stdout != release

    # It stays armed, since the verification may be just what takes the network down.
    - name: Start the timer afresh
      ansible.builtin.command: systemctl restart tcplab-fallback.timer  # noqa: command-instead-of-module
      changed_when: true

    - name: Verify it
      ansible.builtin.command:
        argv: "{{ verification }}"
      register: verified
      changed_when: false
      timeout: "{{ fallback_s | int }}"  # ssh does not notice a machine that has gone silent
      ignore_unreachable: true  # or Ansible would skip the rescue

    - name: Require an answer
      ansible.builtin.assert:
        that: verified is reachable
        fail_msg: The machine was lost during the verification.
        quiet: true

    - name: Make it the default
      ansible.builtin.command:
        argv: [grub-set-default, "{{ new_entry.stdout_lines[-1] }}"]
      changed_when: true

    - name: Stop the timer
      ansible.builtin.command: systemctl stop tcplab-fallback.timer  # noqa: command-instead-of-module
      changed_when: true

  rescue:
    - name: Wait for the timer, if the machine was lost
      ansible.builtin.wait_for_connection:
        timeout: "{{ 2 * fallback_s | int }}"

    - name: Withdraw the choice, if GRUB has not used it
      ansible.builtin.command: grub-editenv - unset next_entry
      changed_when: true

    - name: Ask whether the new kernel still runs
      ansible.builtin.command: uname -r
      register: still
      changed_when: false

    - name: Leave a kernel that came up, but did not verify
      when: still.stdout == release
      ansible.builtin.reboot:
        reboot_timeout: "{{ 3 * fallback_s | int }}"
        connect_timeout: 60

    - name: Ask which kernel runs now
      ansible.builtin.command: uname -r
      register: fell_back
      changed_when: false

    - name: Report the fall back
      ansible.builtin.fail:
        msg: >-
          {{ release }} {{ 'failed its verification' if booted.stdout | default('') == release else 'did not come up' }}.
          The machine runs {{ fell_back.stdout }}.

  always:
    - name: Remove the timer
      ansible.builtin.file:
        path: /etc/systemd/system/{{ item }}
        state: absent
      loop: [timers.target.wants/tcplab-fallback.timer, tcplab-fallback.timer, tcplab-fallback.service]
